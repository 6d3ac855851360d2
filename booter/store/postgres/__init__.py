"""Several head nodes on one PostgreSQL database. Only a site with server.database loads this."""
