"""Statistical checks that a log is what the estimators assume."""
