"""Getting the credentials that agents ask for: from an OAuth provider, or from a cloud."""
