import { type FastifyInstance, fastify, type RouteOptions } from 'fastify';
import packageJson from '../../../../package.json' with { type: 'json' };
import { doc, FAILURE } from './schema.ts';
import { SCHEMA_CONTROLLER } from './validation.ts';

declare module 'fastify' {
  interface FastifyInstance {
    /** Lists every route, except the HEAD routes that fastify adds for each GET. */
    routes: RouteOptions[];
  }
}

/** Serves /openapi.json, which describes the routes added after this call. The first request builds the document. */
export function describeRoutes(http: FastifyInstance): void {
  http.decorate('routes', []);
  http.addHook('onRoute', (route) => {
    if (route.method !== 'HEAD') http.routes.push({ ...route });
  });
  let document: Promise<object> | undefined;
  http.get(
    '/openapi.json',
    {
      config: { access: 'user' },
      schema: {
        operationId: 'openapi',
        summary: 'This description',
        response: { 200: doc('An OpenAPI 3.1 document.', { type: 'object', additionalProperties: true }) },
      },
    },
    () => {
      document ??= documentOf(http.routes);
      return document;
    },
  );
}

/** The Swagger plugin must be loaded before the routes. A scratch server lets the broker start without loading it. */
async function documentOf(routes: RouteOptions[]): Promise<object> {
  const { fastifySwagger } = await import('@fastify/swagger');
  const model = fastify({ schemaController: SCHEMA_CONTROLLER });
  await model.register(fastifySwagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'metaq', version: packageJson.version, description: packageJson.description },
      components: { securitySchemes: { basic: { type: 'http', scheme: 'basic' } } },
      security: [{ basic: [] }],
    },
    refResolver: { buildLocalReference: ({ $id }) => String($id) },
  });
  model.addSchema({ $id: 'Failure', ...FAILURE });
  for (const { method, url, schema, config } of routes) {
    const response = { default: doc('A failure.', { $ref: 'Failure#' }), ...(schema?.response as object) };
    const security = config?.access === 'public' ? [] : undefined;
    model.route({ method, url, schema: { ...schema, response, security }, handler() {} });
  }
  await model.ready();
  return model.swagger();
}
