"""Speeds up the installs that a run's steps make with apt.

apt is given a wrapper to start in place of dpkg. It learns of that from a variable in its own environment, so
nothing in /etc changes, and no other use of apt or dpkg is affected.
"""
