"""The files in the state directory through which the command finds the daemon."""

TOKEN_FILE = "api-token"
URL_FILE = "api-url"
LOCK_FILE = "lock"
