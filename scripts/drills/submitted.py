"""A user's own Spark job, which prints what the Python interface and `emotionet sql` answer. cluster.py submits it.

usage: spark-submit scripts/drills/submitted.py PHOTOS LAKE
"""

import sys

from pyspark.sql import SparkSession

from emotionet_jobs import api
from emotionet_jobs.cli.app import app

MARK = "The answers:"
_CODES = ["path", "status", "face", "aus", "emotion", "au12"]
_QUESTION = """
    SELECT e.emotion, count(*) AS faces, max(au12) AS smile, max(keywords) AS keywords, min(o.status) AS status,
        (SELECT count(*) FROM frames) AS frames
    FROM expressions e JOIN outcomes o USING (url) GROUP BY 1 ORDER BY 1
"""

if __name__ == "__main__":
    photos, lake = sys.argv[1:]
    spark = SparkSession.builder.getOrCreate()
    api.register(spark, lake)
    images = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(photos, pathGlobFilter="*.jpg")
    ways = [api.annotate_dataframe(images), images.selectExpr("path", "inline(annotate(content))")]
    by_dataframe, by_sql = (sorted(map(str, faces.select(_CODES).collect())) for faces in ways)
    assert by_dataframe == by_sql
    print(MARK, *by_sql, sep="\n", flush=True)
    app(["sql", _QUESTION, "--lake", lake, "--format", "csv"])
