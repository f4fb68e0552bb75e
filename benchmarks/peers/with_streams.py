"""Fetch Kafka Streams from Maven Central, and become `Visits.java`. It needs a JDK."""

import os
import sys
from pathlib import Path

import jgo

from willbuy.demo.broker import VERSION

if __name__ == "__main__":
    artifacts = jgo.resolve(f"org.apache.kafka:kafka-streams:{VERSION}")
    jars = os.pathsep.join(str(artifact.resolve()) for artifact in artifacts)
    source = str(Path(__file__).with_name("Visits.java"))
    os.execvp("java", ["java", "-Xmx2g", "-XX:+UseParallelGC", "-cp", jars, source, *sys.argv[1:]])
