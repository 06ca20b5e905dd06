"""Supervised prediction: folds, predictors, their calibrated blend, and the reasons behind each prediction."""
