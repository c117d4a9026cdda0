"""The built-in adapters. Each is loaded by path with this folder on `sys.path`, as a user's is, so
none may have its library's name.
"""
