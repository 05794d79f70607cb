"""Inside the job: what the workers of all frameworks share.

Every folder named `worker` is shipped to the job under another package's name. So its code uses
relative imports, the syntax of Python 3.10, and nothing but the standard library and what comes
with the framework.
"""
