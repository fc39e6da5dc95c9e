import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Java's client, 3.x or 4.x. test/interop/driver.ts describes the commands. */
public final class Driver {
  private static final String TOPIC = System.getenv("TOPIC");
  private static final Duration POLL = Duration.ofMillis(100);

  private Driver() {}

  public static void main(String[] args) throws Exception {
    switch (args[0]) {
      case "create" -> create();
      case "produce" -> produce();
      case "consume" -> consume();
      case "transact" -> transact();
      case "share" -> share();
      default -> throw new IllegalArgumentException("Unknown command " + args[0]);
    }
  }

  private static void create() throws Exception {
    try (var admin = Admin.create(connection())) {
      var partitions = setting("PARTITIONS").map(Integer::valueOf);
      admin.createTopics(List.of(new NewTopic(TOPIC, partitions, Optional.empty()))).all().get();
    }
  }

  private static void produce() throws Exception {
    var config = connection();
    setting("CODEC").ifPresent(codec -> config.put("compression.type", codec));
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (var producer = producer(config)) {
      for (String line; (line = input.readLine()) != null; ) {
        var sends = new ArrayList<Future<RecordMetadata>>();
        for (var message : line.split(" ")) {
          var fields = message.split(",");
          var record = new ProducerRecord<>(TOPIC, fields[0], fields[1]);
          record.headers().add("trace", fields[2].getBytes(StandardCharsets.UTF_8));
          sends.add(producer.send(record));
        }
        for (var send : sends) {
          send.get();
        }
        System.out.println("sent");
      }
    }
  }

  private static void consume() {
    var config = groupMember();
    config.put("auto.offset.reset", "earliest");
    setting("INSTANCE_ID").ifPresent(id -> config.put("group.instance.id", id));
    setting("GROUP_PROTOCOL").ifPresent(protocol -> config.put("group.protocol", protocol));
    if (setting("COOPERATIVE").isPresent()) {
      config.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
    }
    var input = new Thread(Driver::discardInput);
    input.setDaemon(true);
    input.start();
    try (var consumer = new KafkaConsumer<String, String>(config)) {
      consumer.subscribe(List.of(TOPIC), new RebalanceReporter());
      while (input.isAlive()) {
        for (var record : consumer.poll(POLL)) {
          var trace =
              new String(record.headers().lastHeader("trace").value(), StandardCharsets.UTF_8);
          System.out.printf(
              "message %d %d %s,%s,%s%n",
              record.partition(), record.offset(), record.key(), record.value(), trace);
        }
      }
    }
  }

  private static void transact() {
    var config = connection();
    config.put("transactional.id", TOPIC);
    try (var producer = producer(config)) {
      producer.initTransactions();
      producer.beginTransaction();
      producer.send(new ProducerRecord<>(TOPIC, "value"));
      producer.commitTransaction();
    }
  }

  private static void share() {
    try (var consumer = new KafkaShareConsumer<String, String>(groupMember())) {
      consumer.subscribe(List.of(TOPIC));
      while (true) {
        consumer.poll(POLL);
      }
    }
  }

  private static KafkaProducer<String, String> producer(Properties config) {
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  private static Properties groupMember() {
    var config = connection();
    config.put("group.id", TOPIC);
    config.put("key.deserializer", StringDeserializer.class);
    config.put("value.deserializer", StringDeserializer.class);
    return config;
  }

  private static Properties connection() {
    var config = new Properties();
    config.put("bootstrap.servers", System.getenv("BOOTSTRAP"));
    if (setting("CA_FILE").isPresent()) {
      config.put("security.protocol", "SASL_SSL");
      config.put("ssl.truststore.type", "PEM");
      config.put("ssl.truststore.location", System.getenv("CA_FILE"));
      config.put("sasl.mechanism", "PLAIN");
      config.put(
          "sasl.jaas.config",
          "org.apache.kafka.common.security.plain.PlainLoginModule required username='%s' password='%s';"
              .formatted(System.getenv("LOGIN"), System.getenv("PASSWORD")));
    }
    return config;
  }

  private static Optional<String> setting(String name) {
    return Optional.ofNullable(System.getenv(name));
  }

  private static void discardInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException error) {
      error.printStackTrace();
    }
  }

  private static final class RebalanceReporter implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      partitions.forEach(assigned -> System.out.println("assigned " + assigned.partition()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      partitions.forEach(revoked -> System.out.println("revoked " + revoked.partition()));
    }
  }
}
