<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of a Kafka broker. The launcher sets kafka.version. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardstream</groupId>
  <artifactId>local-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
