"""A result as files: tables, figures and an HTML report."""
