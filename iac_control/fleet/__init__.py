"""Many sites from one plant template: trained, judged and exported in parallel."""
