"""A model behind a URL. `server` runs any routes, and needs the serve extra, as `service` does."""
