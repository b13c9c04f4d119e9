"""The service that runs a bundle on a plant, cycle after cycle."""
