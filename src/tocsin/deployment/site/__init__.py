"""A site: its folder, its membership, and the service and job process that answer the hub."""
