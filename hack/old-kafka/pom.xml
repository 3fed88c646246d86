<!-- Lists the jars of the oldest Kafka that is supported. Nothing is built from it. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.routineload</groupId>
  <artifactId>old-test-broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.12</artifactId>
      <version>2.2.2</version>
    </dependency>
    <!-- Kafka's own ZooKeeper client, 3.4, cannot connect on Java 14 or later. -->
    <dependency>
      <groupId>org.apache.zookeeper</groupId>
      <artifactId>zookeeper</artifactId>
      <version>3.5.9</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
