"""The master's helper processes, which run the plug-ins of an installed Salt.

The master sends this source to Salt's own interpreter, which may be as old as Python 3.7.
"""
