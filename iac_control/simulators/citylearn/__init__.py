"""The buildings of the CityLearn challenge: a fast simulator, and the real package."""
