import { expect, type TestContext } from 'vitest';
import { findFaults } from './checker.ts';
import { topicScene } from './consumers.ts';
import { QUIET } from './quiet.ts';
import { readBack } from './read-back.ts';
import { until } from './registry.ts';

/** A producer that keeps sending to the topic `t`, with keys and without, and expects no send to fail. */
export async function steadyLoad(context: TestContext, zookeeper: string) {
  const scene = await topicScene(context, zookeeper, 't');
  const { history, producer } = scene;
  const pending = new Set<Promise<unknown>>();
  let acknowledged = 0;
  const sendSome = () => {
    for (const key of [undefined, undefined, `key-${history.sends.length % 7}`]) {
      const sent = history.send((probe) => producer.send('t', probe, { key }), {
        topic: 't',
        key,
        mayReroute: false,
      });
      pending.add(sent);
      void sent.then(({ place }) => {
        pending.delete(sent);
        if (place?.partition.startsWith('0-')) acknowledged++;
      });
    }
  };
  let timer: NodeJS.Timeout | undefined;
  context.onTestFinished(() => clearInterval(timer));

  const load = {
    ...scene,
    /** Sends, if it was not, and resolves when broker 0 has taken more than could have been under way. */
    async flows() {
      timer ??= setInterval(sendSome, 10);
      await Promise.all(pending);
      const target = acknowledged + 30;
      await until(() => expect(acknowledged).toBeGreaterThan(target));
    },
    async rest() {
      clearInterval(timer);
      timer = undefined;
      await Promise.all(pending);
    },
    /** Rests, reads everything, and has the checker judge it. */
    async verify() {
      await load.rest();
      const { sends } = history;
      expect(sends.filter(({ outcome }) => outcome !== 'acknowledged').slice(0, 3)).toEqual([]);
      const ids = sends.map(({ id }) => id);
      const { stored, gaps } = await readBack({ zookeeper, logger: QUIET }, 't', ids);
      expect([...gaps, ...findFaults({ sends, stored })]).toEqual([]);
    },
  };
  return load;
}
