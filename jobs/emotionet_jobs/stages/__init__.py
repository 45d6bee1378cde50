"""What writes rows: crawl, filter, dedup and annotate, and the pipeline that runs them in order."""
