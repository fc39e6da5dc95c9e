import { readFile } from 'node:fs/promises';
import type { FastifyInstance } from 'fastify';

/** The build puts packages/dashboard beside the bundle that this module is in. */
const FOLDER = new URL('./dashboard/', import.meta.url);

const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/assets/app.js', 'app.js', 'text/javascript'],
  ['/assets/base.css', 'base.css', 'text/css'],
  ['/assets/layout.css', 'layout.css', 'text/css'],
  ['/assets/parts.css', 'parts.css', 'text/css'],
  ['/assets/charts.css', 'uPlot.min.css', 'text/css'],
  ['/assets/icon.svg', 'icon.svg', 'image/svg+xml'],
] as const;

/** This policy lets the page load only these files and call only this broker, and keeps strings from becoming markup. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

const HEADERS = {
  'content-security-policy': POLICY,
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'same-origin',
  // Browsers must revalidate the files, because an upgrade changes their content but not their names.
  'cache-control': 'no-cache',
};

export function pageRoutes(http: FastifyInstance): void {
  for (const [url, file, type] of FILES) {
    http.get(url, { config: { access: 'user' }, schema: { hide: true } }, async (_request, reply) => {
      const bytes = await readFile(new URL(file, FOLDER));
      return reply.headers(HEADERS).type(`${type}; charset=utf-8`).send(bytes);
    });
  }
}
