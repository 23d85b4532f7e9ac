"""`dml label`: asks a person for the few labels that matter, and keeps them in a table."""
