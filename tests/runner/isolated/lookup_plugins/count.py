from ansible.plugins.lookup import LookupBase

CALLS = []


class LookupModule(LookupBase):
    def run(self, terms, variables=None, **kwargs):
        CALLS.append(1)
        return [len(CALLS)]
