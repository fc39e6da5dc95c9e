FROM node:22-slim AS build
WORKDIR /opt/metaq
COPY . .
RUN npm ci --ignore-scripts && npm run build && npm ci --omit=dev --ignore-scripts --workspaces=false

FROM node:22-slim
COPY --from=build /opt/metaq/package.json /opt/metaq/
COPY --from=build /opt/metaq/node_modules /opt/metaq/node_modules
COPY --from=build /opt/metaq/dist /opt/metaq/dist
COPY conf/server.ini /etc/metaq/server.ini
RUN ln -s /opt/metaq/dist/cli.js /usr/local/bin/metaq && install -d -o node -g node /var/lib/metaq/data

USER node
# The shipped server.ini keeps its data in ./data.
WORKDIR /var/lib/metaq
VOLUME /var/lib/metaq/data
EXPOSE 8123 9092 8120
ENTRYPOINT ["metaq"]
CMD ["broker", "--config", "/etc/metaq/server.ini"]
