import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import { NonRetriableError } from '@metaq/consumer';
import { context as contexts, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { expect, type TestContext, test } from 'vitest';
import { openConsumer } from '../support/consumers.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { openProducer, outcomeOf, readTopic } from '../support/producers.ts';
import { until } from '../support/registry.ts';

async function scene(context: TestContext, { isTraced = true } = {}) {
  const exporter = new InMemorySpanExporter();
  if (isTraced) new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  context.onTestFinished(() => {
    for (const part of [trace, contexts, propagation]) part.disable();
  });
  const { zookeeper, start } = await brokerSite(context);
  await start();
  const { producer } = await openProducer(context, { zookeeper });
  const { consumer } = await openConsumer(context, { zookeeper, group: 'billing' });
  const spans = (name, count) =>
    until(() => {
      const found = exporter.getFinishedSpans().filter((span) => span.name === name);
      expect(found).toHaveLength(count);
      return found;
    });
  return { zookeeper, producer, consumer, spans };
}

const idOf = (span) => span.spanContext().spanId;
const linksOf = (span) => span.links.map((link) => link.context.spanId);

test('the context of a send reaches its handler, with its baggage', async (context) => {
  const { producer, consumer, spans } = await scene(context);
  const checkout = trace.getTracer('shop').startSpan('checkout');
  const baggage = propagation.createBaggage({ tenant: { value: 'acme' } });
  const options = Object.freeze({ headers: Object.freeze({ source: 'web' }) });
  const inside = propagation.setBaggage(trace.setSpan(contexts.active(), checkout), baggage);
  const { id } = await contexts.with(inside, () => producer.send('t', 'a', options));

  const seen = [];
  await consumer.subscribe('t', async ({ headers }) => {
    await new Promise(setImmediate);
    const tenant = propagation.getActiveBaggage().getEntry('tenant').value;
    seen.push([idOf(trace.getActiveSpan()), headers.source, tenant]);
    await consumer.close();
  });
  const [[sent], [processed]] = [await spans('send t', 1), await spans('process t', 1)];
  expect(seen).toEqual([[idOf(processed), 'web', 'acme']]);
  expect([sent.kind, sent.parentSpanContext.spanId]).toEqual([SpanKind.PRODUCER, idOf(checkout)]);
  expect([processed.kind, processed.parentSpanContext.spanId]).toEqual([SpanKind.CONSUMER, idOf(sent)]);
  expect(linksOf(processed)).toEqual([idOf(sent)]);
  const attributesOf = (operation) => ({
    'messaging.system': 'metaq',
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.name': 't',
    'messaging.destination.partition.id': '0-0',
    'messaging.message.id': id,
    'messaging.metaq.offset': 0,
  });
  expect(sent.attributes).toEqual(attributesOf('send'));
  expect(processed.attributes).toEqual({
    ...attributesOf('process'),
    'messaging.consumer.group.name': 'billing',
  });
});

test("a batch's handler links to every send, a transaction's too", async (context) => {
  const { producer, consumer, spans } = await scene(context);
  await producer.sendBatch('t', [{ value: 'a' }, { value: 'b' }]);
  await producer.transaction((tx) => void tx.send('t', 'c'));
  await consumer.subscribeBatches('t', () => {});
  const [sends, [processed]] = [await spans('send t', 2), await spans('process t', 1)];
  expect(sends[0].attributes['messaging.batch.message_count']).toBe(2);
  expect(processed.attributes['messaging.batch.message_count']).toBe(3);
  expect(processed.parentSpanContext).toBeUndefined();
  expect(linksOf(processed)).toEqual(sends.map(idOf));
});

test('failures mark their spans, and a dead letter stays in its trace', async (context) => {
  const { producer, consumer, spans } = await scene(context);
  await producer.send('t', 'a');
  await consumer.subscribe('t', () => {
    throw new NonRetriableError('no such customer');
  });
  const [[sent], [processed]] = [await spans('send t', 1), await spans('process t', 1)];
  expect(processed.status).toEqual({ code: SpanStatusCode.ERROR, message: 'no such customer' });
  expect(processed.attributes['error.type']).toBe('NonRetriableError');
  const [buried] = await spans('send billing.dead-letters', 1);
  expect([buried.kind, linksOf(buried)]).toEqual([SpanKind.CLIENT, [idOf(sent)]]);

  await outcomeOf(producer.send('u', new Set()));
  expect((await spans('send u', 1))[0].attributes['error.type']).toBe('INVALID_VALUE');
});

test('tracing refuses and accepts the same messages as no tracing', async (context) => {
  const { producer } = await scene(context);
  const throwing = {
    get key() {
      throw new Error('unreadable');
    },
  };
  for (const options of ['key', { headers: 'a' }, { headers: { a: [1] } }, { headers: [1] }, throwing]) {
    expect(await outcomeOf(producer.send('t', 'a', options))).toMatchObject({ outcome: 'not-written' });
  }
  const { results } = await outcomeOf(producer.sendBatch('t', [{ value: 'a' }, null]));
  expect(results).toMatchObject([{ offset: 0 }, { code: 'INVALID_OPTION' }]);
  const headers = { a: 'x'.repeat(MAX_HEADERS_BYTES - 5) };
  expect(await producer.send('t', 'b', { headers })).toMatchObject({ offset: 1 });
});

test('with no SDK, sends are the plain ones and add no header', async (context) => {
  const { zookeeper, producer } = await scene(context, { isTraced: false });
  expect(Object.keys(producer)).toEqual([]);
  await producer.send('t', 'a');
  expect((await readTopic(zookeeper, 't', ['0-0']))[0].headers).toEqual({});
});
