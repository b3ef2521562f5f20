#!/bin/sh
# Adds a package to the local repository: publish.sh NAME VERSION [DEPENDENCY]
set -e
mkdir -p /srv/repository /srv/build/DEBIAN
cd /srv/repository
printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: x\nDescription: x\n%s' "$1" "$2" "${3:+Depends: $3
}" >/srv/build/DEBIAN/control
dpkg-deb -Znone --build /srv/build "$1_$2.deb"
{
    cat /srv/build/DEBIAN/control
    echo "Filename: ./$1_$2.deb"
    echo "Size: $(stat -c %s "$1_$2.deb")"
    echo "SHA256: $(sha256sum "$1_$2.deb" | cut -d' ' -f1)"
    echo
} >>Packages
