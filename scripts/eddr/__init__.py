"""The synthetic environment and the fit of the ED-DR paper (Okamura and Sugawara, arXiv:2609.35034)."""
