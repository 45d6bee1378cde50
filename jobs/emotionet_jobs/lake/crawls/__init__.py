"""What a crawl keeps beside the tables: its queue, and the rows that wait to be committed."""
