import { expect, test } from 'vitest';
import { CHECKOUT } from '../../../test/support/command.ts';
import { startScript } from '../../../test/support/script.ts';
import { reservePort } from './ports.ts';

test('no port is given twice, by this process or another, and none is one that the system hands out', async (context) => {
  const ours = await Promise.all(Array.from({ length: 300 }, reservePort));
  const { nextLine } = await startScript(
    context,
    `import { reservePort } from '${CHECKOUT}/packages/testing/src/ports.ts';
    const ports = [];
    while (ports.length < 1500) ports.push(await reservePort());
    console.log(JSON.stringify(ports));`,
  );
  const all = [...ours, ...JSON.parse(await nextLine())];
  expect(new Set(all).size).toBe(1800);
  expect(Math.max(...all)).toBeLessThan(32_768);
});
