import { randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { MAX_PASSWORD_BYTES, MetaqError } from '@metaq/common/protocol';

/** The name fixes the cost, so that no hash can ask for more: 16 MiB, and some tens of milliseconds. */
const SCHEME = 'scrypt-14-8-1';
const COST = { N: 2 ** 14, r: 8, p: 1 };
const SALT_BYTES = 16;
const KEY_BYTES = 32;
/** No character in it means anything to a shell, to YAML or to server.ini. */
const FORM = new RegExp(`^${SCHEME}\\.[\\w-]{22}\\.[\\w-]{43}$`);

/** What `passwordHash` in server.ini takes. */
export async function hashPassword(password: string): Promise<string> {
  if (password === '' || Buffer.byteLength(password) > MAX_PASSWORD_BYTES)
    throw new MetaqError('INVALID_VALUE', `A password must be 1 to ${MAX_PASSWORD_BYTES} bytes long.`);
  const salt = randomBytes(SALT_BYTES);
  return format(salt, await derive(password, salt));
}

/** One that takes as long to check as any, and that no password fits. */
export function decoyHash(): string {
  return format(randomBytes(SALT_BYTES), randomBytes(KEY_BYTES));
}

export function isPasswordHash(text: string): boolean {
  return FORM.test(text);
}

export async function fitsHash(password: string, hash: string): Promise<boolean> {
  const [, salt = '', key = ''] = hash.split('.');
  return timingSafeEqual(
    await derive(password, Buffer.from(salt, 'base64url')),
    Buffer.from(key, 'base64url'),
  );
}

function format(salt: Buffer, key: Buffer): string {
  return [SCHEME, salt.toString('base64url'), key.toString('base64url')].join('.');
}

function derive(password: string, salt: Buffer): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    scrypt(password, salt, KEY_BYTES, COST, (error, key) => (error ? reject(error) : resolve(key)));
  });
}
