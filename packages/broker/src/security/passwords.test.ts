import { expect, test } from 'vitest';
import { passwordIn } from './passwords.ts';

test.each(['', '\n', '\r\n', '\r', '\n\n', '\n  \n'])('%j may end a password', (end) =>
  expect(passwordIn(`größe 7${end}`)).toBe('größe 7'),
);

test.each([
  'secret \r\n',
  '\nsecret',
  '# billing\nsecret',
  Buffer.from('secret', 'utf16le').toString(),
  Buffer.from('größe', 'latin1').toString(),
])('%j is not taken for another password', (text) =>
  expect(() => passwordIn(text)).toThrow('one line of UTF-8 text'),
);
