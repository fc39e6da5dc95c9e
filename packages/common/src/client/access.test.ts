import { afterEach, expect, test, vi } from 'vitest';
import { accessFromEnvironment, readAccess } from './access.ts';

afterEach(() => vi.unstubAllEnvs());

test("options win over the environment, and a second cluster's variables over the first's", () => {
  vi.stubEnv('METAQ_USER', 'first');
  expect(() => readAccess('test')).toThrow('METAQ_USER and METAQ_PASSWORD must hold');
  vi.stubEnv('METAQ_PASSWORD', 'one');
  vi.stubEnv('METAQ_TLS_CA', '/absent');
  expect(() => readAccess('test', accessFromEnvironment('METAQ_TO'))).toThrow('METAQ_TLS_CA names "/absent"');
  expect(readAccess('test', { tls: false })).toEqual({
    auth: { user: 'first', password: 'one' },
    tls: false,
  });

  vi.stubEnv('METAQ_TO_USER', 'second');
  vi.stubEnv('METAQ_TO_PASSWORD', 'two');
  vi.stubEnv('METAQ_TO_TLS_CA', '');
  expect(readAccess('test', accessFromEnvironment('METAQ_TO'))).toEqual({
    auth: { user: 'second', password: 'two' },
    tls: false,
  });
});
