"""What has been learned of each model, and the forecasts of routes that follow from it."""
