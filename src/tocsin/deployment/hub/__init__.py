"""The hub: its folder, its records, whom it admits, and the service that trains."""
