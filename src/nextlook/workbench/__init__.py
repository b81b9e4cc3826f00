"""`nextlook studio`: a page on which to label scenes, train, and review what the model found."""
