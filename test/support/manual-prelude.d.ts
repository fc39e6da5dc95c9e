/** The names that the manual's samples take for granted. */
import type * as metaq from 'metaq';

declare global {
  interface Invoice {
    account?: string;
  }
  interface Order {
    customer: string;
  }

  const createProducer: typeof metaq.createProducer;
  const createConsumer: typeof metaq.createConsumer;
  const producer: metaq.Producer;
  const consumer: metaq.Consumer;

  const order: Order;
  const invoice: Invoice;
  const reminder: object;
  const endOfMonth: Date;
  const lines: AsyncIterable<string>;
  const spanProcessors: import('@opentelemetry/sdk-trace-node').SpanProcessor[];

  function charge(invoice: Invoice, options?: { signal: AbortSignal }): Promise<void>;
  function invoiceOf(order: unknown): Invoice;
  const message: metaq.Message;
  function handler(message: metaq.Message): Promise<void>;
  function handleRefund(message: metaq.Message): Promise<void>;
  function isLast(message: metaq.Message): boolean;
  function run(job: unknown): Promise<void>;
  function report(error: Error): void;
}
