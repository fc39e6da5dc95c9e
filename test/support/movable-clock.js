// Preloaded into a broker's process by clock.ts. It moves the wall clock by the number in `<server.ini>.clock`,
// and leaves the monotonic clock and the timers alone, as a step of the system's clock does.
import { existsSync, readFileSync } from 'node:fs';

const REREAD_MS = 10;

if (process.argv.includes('--supervised')) {
  const file = `${process.argv[process.argv.indexOf('--config') + 1]}.clock`;
  const trueNow = Date.now;
  let offsetMs = 0;
  let readAtMs = -REREAD_MS;
  Date.now = () => {
    if (performance.now() - readAtMs >= REREAD_MS) {
      readAtMs = performance.now();
      if (existsSync(file)) offsetMs = Number(readFileSync(file, 'utf8'));
    }
    return trueNow() + offsetMs;
  };
  globalThis.Date = new Proxy(Date, {
    construct: (target, args, newTarget) =>
      Reflect.construct(target, args.length > 0 ? args : [Date.now()], newTarget),
  });
}
