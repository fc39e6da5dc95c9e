// Takes orders over HTTP, and answers only once each is on a broker's disk.
//
//   PORT=3000 node examples/order-service.js
//   curl localhost:3000 -d '{"id": 7, "customer": "acme", "total": 19.5}'
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { createProducer } from 'metaq';

const producer = await createProducer();

async function place(request) {
  const order = await json(request).catch(() => undefined);
  if (typeof order?.customer !== 'string') return [400, 'An order is JSON, and names its customer.'];
  try {
    // The key keeps a customer's orders in sequence. The id lets consumers know one that was posted twice.
    await producer.send('orders', order, { key: order.customer, id: `order-${order.id}` });
    return [201, 'Placed.'];
  } catch (error) {
    return [error.retriable ? 503 : 500, error.message];
  }
}

const server = createServer(async (request, response) => {
  const [status, text] = await place(request);
  response.writeHead(status, server.listening ? {} : { connection: 'close' }).end(`${text}\n`);
});
await once(server.listen(process.env.PORT ?? 3000, 'localhost'), 'listening');
console.log(`Listening on port ${server.address().port}.`);

// The server closes first, so that the requests under way still have a producer.
await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
await once(server.close(), 'close');
await producer.close();
