<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of a Kafka Connect worker with Debezium. The launcher sets both versions. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardstream</groupId>
  <artifactId>local-debezium</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-runtime</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-postgres</artifactId>
      <version>${debezium.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
