"""The parts of the model activity. `bramka.activities.think` puts them in order."""
