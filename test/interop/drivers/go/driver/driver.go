// Package driver holds what the Go drivers share. test/interop/driver.ts describes the commands.
package driver

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
)

// Topic is the name of the topic, and also of the group and of the transactional producer.
var Topic = os.Getenv("TOPIC")

// Message is a message to send. Trace is the value of its one header.
type Message struct{ Key, Value, Trace []byte }

// Run runs the command that the first argument names.
func Run(commands map[string]func()) {
	commands[os.Args[1]]()
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must returns the value, or ends the program if there is an error.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Brokers returns the bootstrap addresses.
func Brokers() []string {
	return strings.Split(os.Getenv("BOOTSTRAP"), ",")
}

// Partitions returns the number of partitions to create.
func Partitions() int32 {
	return int32(Must(strconv.Atoi(os.Getenv("PARTITIONS"))))
}

// TLS returns a configuration that trusts the cluster, or nil if the cluster is not secured.
func TLS() *tls.Config {
	file := os.Getenv("CA_FILE")
	if file == "" {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(Must(os.ReadFile(file)))
	return &tls.Config{RootCAs: roots}
}

// SendInput passes the messages of each input line to send, which returns once they are acknowledged.
func SendInput(send func([]Message) error) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var messages []Message
		for message := range strings.FieldsSeq(lines.Text()) {
			fields := strings.Split(message, ",")
			messages = append(messages, Message{[]byte(fields[0]), []byte(fields[1]), []byte(fields[2])})
		}
		Check(send(messages))
		fmt.Println("sent")
	}
	Check(lines.Err())
}

// UntilInputEnds returns a context that is cancelled when standard input is closed.
func UntilInputEnds() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		Must(io.Copy(io.Discard, os.Stdin))
	}()
	return ctx
}

// ReportMessage prints a message that was received.
func ReportMessage(partition int32, offset int64, message Message) {
	fmt.Printf("message %d %d %s,%s,%s\n", partition, offset, message.Key, message.Value, message.Trace)
}
