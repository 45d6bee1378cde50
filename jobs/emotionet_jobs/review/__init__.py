"""People check the model: reviews, spreadsheets of them, and audits."""
