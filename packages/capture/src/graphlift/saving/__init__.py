"""The file format of exported programs. docs/deployment.md specifies it."""
