"""Detection of air conditioning from daily consumption, by change-point regression."""
