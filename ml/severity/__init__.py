"""Severity levels from 0 to 5, predicted from the residuals of the counterfactual."""
