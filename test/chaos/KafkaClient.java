import java.io.IOException;
import java.io.OutputStream;
import java.io.StringReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Java's client as a program of the chaos run. It prints the same reports as the other programs,
 * and works until its input ends. Its arguments are a role, a name, a topic, the names of the
 * topic's partitions in Kafka's order, and the client's properties.
 */
public final class KafkaClient {
  private static final int KEYS = 37;
  private static final Duration POLL = Duration.ofMillis(200);

  private final String name;
  private final String topic;
  private final String[] partitions;
  private final Properties config = new Properties();
  private final Thread input = new Thread(KafkaClient::discardInput);

  private KafkaClient(String[] args) throws IOException {
    name = args[1];
    topic = args[2];
    partitions = args[3].split(",");
    config.load(new StringReader(args[4]));
    input.setDaemon(true);
    input.start();
  }

  public static void main(String[] args) throws Exception {
    var client = new KafkaClient(args);
    switch (args[0]) {
      case "producer" -> client.produce();
      case "member" -> client.consume();
      default -> throw new IllegalArgumentException("Unknown role " + args[0]);
    }
  }

  /** Sends 100 keyed probes a second without awaiting them. The value is the id of the probe. */
  private void produce() throws InterruptedException {
    try (var producer =
        new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      report("ready", "'name':'%s'", name);
      for (int number = 0; input.isAlive(); number++) {
        var key = "key-" + number % KEYS;
        var probe =
            "'id':'%s:%d','sender':'%1$s','key':'%s','count':%d"
                .formatted(name, number, key, number / KEYS + 1);
        report("send", "%s,'outcome':'unsettled'", probe);
        producer.send(
            new ProducerRecord<>(topic, key, name + ":" + number),
            (stored, error) -> reportOutcome(probe, stored, error));
        if (number % 5 == 0) {
          Thread.sleep(50);
        }
      }
    }
  }

  private void reportOutcome(String probe, RecordMetadata stored, Exception error) {
    if (error == null) {
      var place = place(stored.partition(), stored.offset());
      report("send", "%s,'outcome':'acknowledged','place':{%s}", probe, place);
    } else {
      report("send", "%s,'outcome':'unknown','error':'%s'", probe, error.getClass().getName());
    }
  }

  /** Reports each message, and each generation of the group that it takes part in. */
  private void consume() {
    var group = config.getProperty("group.id");
    try (var consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      report("ready", "'name':'%s'", name);
      int generation = -1;
      while (input.isAlive()) {
        for (var record : consumer.poll(POLL)) {
          // Kafka does not promise that a key's handlers never overlap, so each one is excused.
          report(
              "start",
              "'id':'%s','group':'%s',%s,'startUs':%d,'isExcused':true",
              record.value(),
              group,
              place(record.partition(), record.offset()),
              System.nanoTime() / 1000);
        }
        if (consumer.groupMetadata().generationId() != generation) {
          generation = consumer.groupMetadata().generationId();
          report("generation", "'group':'%s','generation':%d", group, generation);
        }
      }
    }
  }

  private String place(int partition, long offset) {
    return "'topic':'%s','partition':'%s','offset':%d"
        .formatted(topic, partitions[partition], offset);
  }

  /** Prints a line of JSON. Its fields are given with single quotes, which need no escapes. */
  private static void report(String type, String fields, Object... values) {
    var line = "{'type':'" + type + "'," + fields.formatted(values) + "}";
    System.out.println(line.replace('\'', '"'));
  }

  private static void discardInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException error) {
      error.printStackTrace();
    }
  }
}
