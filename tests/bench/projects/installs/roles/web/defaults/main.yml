web_sites: []
web_retired_sites: []
web_connections: 1024
web_upload_limit: 32m
web_vendor_repository: false
web_basic_auth: {}
