"""The analyst's console. `app.create_app` makes the WSGI application, and `launch.launch` serves it.

Nothing is imported here: the server's first process forks, which Polars does not survive.
"""
