"""The SQL schema, its migrations, and all database reads and writes."""
