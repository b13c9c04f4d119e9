"""What the logs say about the plant: its model, its forecasts and its bias."""
