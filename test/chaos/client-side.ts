/** What each program in clients/ has from the run that started it. */
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

const log = (level: string) => (_: object, message: string) => console.error(`${level}: ${message}`);
const logger = { debug() {}, info: log('info'), warn: log('warn'), error: log('error') };

/** The workload's settings, with `name`, which no other process of the run has, and `options` for a client. */
export const settings = JSON.parse(process.argv[2]);
settings.options.logger = logger;

const stopping = new AbortController();
/** Aborts when the program is to finish its work and end, and also if the run itself has died. */
export const stop = stopping.signal;
process.stdin.on('end', () => stopping.abort()).resume();

/** Written before it returns, so that a kill loses nothing. The first report says that the program is at work. */
export function report(type: string, fields: object = {}) {
  writeSync(1, `${JSON.stringify({ type, ...fields })}\n`);
}

/** Opens a client as a supervised service would, which may be started during an outage. */
export async function keepTrying<Client>(open: () => Promise<Client>): Promise<Client> {
  for (;;) {
    try {
      return await open();
    } catch (error) {
      if (!error.retriable || stop.aborted) throw error;
      console.error(`Trying again. ${error.message}`);
      await sleep(200);
    }
  }
}
