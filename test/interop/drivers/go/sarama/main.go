// Command sarama drives sarama.
package main

import (
	"fmt"
	"os"

	"github.com/IBM/sarama"

	"drivers/driver"
)

func main() {
	driver.Run(map[string]func(){"create": create, "produce": produce, "consume": consume, "transact": transact})
}

func create() {
	admin := driver.Must(sarama.NewClusterAdmin(driver.Brokers(), connection()))
	detail := sarama.TopicDetail{NumPartitions: driver.Partitions(), ReplicationFactor: -1}
	driver.Check(admin.CreateTopic(driver.Topic, &detail, false))
	driver.Check(admin.Close())
}

func produce() {
	config := connection()
	if codec := os.Getenv("CODEC"); codec != "" {
		driver.Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	}
	producer := driver.Must(sarama.NewSyncProducer(driver.Brokers(), config))
	driver.SendInput(func(messages []driver.Message) error {
		var records []*sarama.ProducerMessage
		for _, message := range messages {
			records = append(records, &sarama.ProducerMessage{
				Topic:   driver.Topic,
				Key:     sarama.ByteEncoder(message.Key),
				Value:   sarama.ByteEncoder(message.Value),
				Headers: []sarama.RecordHeader{{Key: []byte("trace"), Value: message.Trace}},
			})
		}
		return producer.SendMessages(records)
	})
	driver.Check(producer.Close())
}

func consume() {
	config := connection()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.InstanceId = os.Getenv("INSTANCE_ID")
	if os.Getenv("COOPERATIVE") != "" {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{
			sarama.NewBalanceStrategyCooperativeSticky(),
		}
	}
	group := driver.Must(sarama.NewConsumerGroup(driver.Brokers(), driver.Topic, config))
	for ctx := driver.UntilInputEnds(); ctx.Err() == nil; {
		if err := group.Consume(ctx, []string{driver.Topic}, reporter{}); ctx.Err() == nil {
			driver.Check(err)
		}
	}
	driver.Check(group.Close())
}

func transact() {
	config := connection()
	config.Producer.Transaction.ID = driver.Topic
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer := driver.Must(sarama.NewSyncProducer(driver.Brokers(), config))
	driver.Check(producer.BeginTxn())
	_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: driver.Topic, Value: sarama.StringEncoder("value")})
	driver.Check(err)
	driver.Check(producer.CommitTxn())
}

type reporter struct{}

func (reporter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (reporter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (reporter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	fmt.Println("assigned", claim.Partition())
	for record := range claim.Messages() {
		session.MarkMessage(record, "")
		message := driver.Message{Key: record.Key, Value: record.Value, Trace: record.Headers[0].Value}
		driver.ReportMessage(record.Partition, record.Offset, message)
	}
	fmt.Println("revoked", claim.Partition())
	return nil
}

func connection() *sarama.Config {
	config := sarama.NewConfig()
	// A SyncProducer requires this.
	config.Producer.Return.Successes = true
	if tls := driver.TLS(); tls != nil {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, tls
		config.Net.SASL.Enable = true
		config.Net.SASL.User, config.Net.SASL.Password = os.Getenv("LOGIN"), os.Getenv("PASSWORD")
	}
	return config
}
