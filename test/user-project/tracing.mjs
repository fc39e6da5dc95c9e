// Bundled before the service. It prints the kinds of span that were made.
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';

const spans = new Set();
const processor = { onStart: ({ name }) => spans.add(name.split(' ')[0]), onEnd() {} };
new NodeTracerProvider({ spanProcessors: [processor] }).register();
process.on('exit', () => console.log(...spans));
