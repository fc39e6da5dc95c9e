import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import suite from './runner-suite.cjs';

// All that vitest can fake, but for `nextTick`, without which Node's own sockets stop.
const toFake = [
  'setTimeout',
  'clearTimeout',
  'setInterval',
  'clearInterval',
  'setImmediate',
  'clearImmediate',
  'queueMicrotask',
  'Date',
  'performance',
  'hrtime',
];
const load = (name) => import(name);

suite({ test, expect, beforeAll, afterAll, runner: vi, fakeTimers: { toFake }, load });
